data { vector[2] y; }
parameters { vector[2] theta; }
model { theta ~ std_normal(); y ~ normal(theta, 1); }
generated quantities { matrix[2, 3] m = theta * [1, 2, 3]; }
