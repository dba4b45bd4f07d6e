"""The manual as a site. Its pages are plain Markdown, which a code host shows too."""

import re
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.util.nodes import make_refnode

import ssljax

ROOT = Path(__file__).parents[1]

project = "ssljax"
release = ssljax.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.mathjax",
    "sphinx.ext.napoleon",
]
exclude_patterns = ["html"]
default_role = "code"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

html_theme = "furo"
html_title = f"ssljax {release}"
html_show_copyright = False
html_copy_source = False
html_static_path = ["static"]
html_css_files = ["site.css"]
toc_object_entries_show_parents = "hide"

autodoc_default_options = {
    "members": True,
    "exclude-members": "set_fit_request, set_score_request",
}
autodoc_inherit_docstrings = False
autodoc_typehints = "none"
napoleon_use_ivar = True
python_maximum_signature_line_length = 80

# Pages of the repository's root, for each of which this folder has a stub.
ROOT_PAGES = {"changelog": "CHANGELOG.md", "contributing": "CONTRIBUTING.md"}


def read_page(app, name, source):
    """Bring in the root's pages, and make the sidebar from the index's lists."""
    text = source[0]
    if name in ROOT_PAGES:
        app.env.note_dependency(ROOT / ROOT_PAGES[name])
        text = (ROOT / ROOT_PAGES[name]).read_text(encoding="utf-8")
        text = text.replace("](docs/", "](")
    for stub, file in ROOT_PAGES.items():
        text = re.sub(rf"\]\((\.\./)?{file}", f"]({stub}.md", text)
    if name == "index":
        trees = ""
        for section in text.split("\n## ")[1:]:
            caption = section.splitlines()[0]
            pages = "\n".join(re.findall(r"^- \[.*?\]\((.*?)\)", section, re.MULTILINE))
            trees += f"```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"
        text = text.replace("\n## ", f"\n{trees}\n## ", 1)
    source[0] = text.replace(" ± ", "\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}")


def link_names(app, tree, page):
    """Link inline code that names something public to its entry in the reference."""
    objects = app.env.get_domain("py").objects
    modules = sorted(
        name for name, entry in objects.items() if entry.objtype == "module"
    )
    near = [page.removeprefix("api/"), f"ssljax.{page}"]
    for literal in list(tree.findall(nodes.literal)):
        if isinstance(literal.parent, nodes.reference | nodes.title):
            continue
        if isinstance(literal.parent, addnodes.desc_signature):
            continue
        name = re.sub(r"\(.*\)$", "", literal.astext())
        # A plain lower-case word is more often a setting than a function of a module.
        is_word = name.isalpha() and name.islower()
        homes = ["ssljax"] * (page != "command") if is_word else [*near, *modules]
        for full in [*(f"{home}.{name}" for home in homes), *[name] * ("." in name)]:
            if entry := objects.get(full):
                link = make_refnode(
                    app.builder, page, entry.docname, entry.node_id, literal.deepcopy()
                )
                literal.replace_self(link)
                break


def skip_defaults(app, what, name, member, skip, options):
    """Leave out a field's default from another library, and a tuple's field numbers."""
    is_optax = str(getattr(member, "__module__", "")).startswith("optax")
    is_alias = str(member.__doc__).startswith("Alias for field number")
    return True if is_optax or is_alias else None


def drop_field_types(app, what, name, member, options, lines):
    """The signature has the defaults; the types would name JAX's private modules."""
    lines[:] = [line for line in lines if not line.startswith(":vartype ")]


def setup(app):
    app.connect("source-read", read_page)
    app.connect("doctree-resolved", link_names)
    app.connect("autodoc-skip-member", skip_defaults, priority=400)
    app.connect("autodoc-process-docstring", drop_field_types, priority=600)
