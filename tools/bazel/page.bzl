"""Embeds a web page in a program."""

def page_literal(name, parts):
    """Makes page.inc, a C++ raw string of page.html with each `<!--include FILE -->` filled in.

    Args:
      name: The rule's name.
      parts: The files beside page.html that it includes.
    """
    native.genrule(
        name = name,
        srcs = ["page.html"] + parts,
        outs = ["page.inc"],
        cmd = """
            { echo -n 'R"page('
              awk -v folder=$$(dirname $(location page.html)) '
                  $$1 == "<!--include" { while ((getline line < (folder "/" $$2)) > 0) print line; next }
                  { print }' $(location page.html)
              echo ')page"'; } > $@
        """,
    )
