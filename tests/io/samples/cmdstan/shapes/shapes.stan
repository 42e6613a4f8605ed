data { real y; }
parameters { real mu; complex z; tuple(real, vector[2]) pair; }
model {
  profile("all") {
    mu ~ normal(y, 1); get_real(z) ~ normal(10, 1); get_imag(z) ~ normal(20, 1);
    pair.1 ~ normal(30, 1); pair.2 ~ normal([40, 50]', 1);
  }
}
generated quantities { complex_vector[2] v = [z, 2 * z]'; array[2] tuple(real, real) t = {(1.0, 2.0), (3.0, 4.0)}; }
