"""The manual as a site: sphinx-build -W docs site."""

import sbival

project, release = "sbival", sbival.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_show_copyright = "furo", False
myst_heading_anchors = 3
default_role = "code"
add_module_names = False
autodoc_member_order = "bysource"
# The docstrings give the shapes in words, which are easier to read than the annotations.
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_attr_annotations = False
