"""The static site. `make site` builds it from the repository's root, with the lessons' stored outputs."""

project, author, copyright = "Few Scans", "The Few Scans authors", "2027, MIT licence"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.viewcode"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "notebooks/*.ipynb", "data_manifests/README.md"]
nb_execution_mode = "off"
myst_enable_extensions = ["dollarmath"]
myst_dmath_double_inline = True
myst_heading_anchors = 3
nb_render_markdown_format = "myst"
autodoc_member_order = "bysource"
html_theme = "sphinx_book_theme"
html_theme_options = {"navbar_persistent": []}  # the sidebar has a search button already
html_title = project
html_extra_path = ["index.html"]
