"""Embeds a web page in a program."""

def page_literal(name, parts):
    """Makes page.inc, a C++ raw string of page.html with each `<!--include FILE -->` filled in.

    Args:
      name: The rule's name.
      parts: The files that page.html includes, besides those of //common/web. FILE is the name of
        any of these files, without its folder.
    """
    native.genrule(
        name = name,
        srcs = ["page.html", "//common/web"] + parts,
        outs = ["page.inc"],
        cmd = """
            { echo -n 'R"page('
              awk -v sources="$(SRCS)" '
                  BEGIN {
                      count = split(sources, paths, " ")
                      for (i = 1; i <= count; i++) {
                          depth = split(paths[i], words, "/")
                          path_of[words[depth]] = paths[i]
                      }
                  }
                  $$1 != "<!--include" { print; next }
                  !($$2 in path_of) { print FILENAME ": no part is called " $$2 > "/dev/stderr"; exit 1 }
                  { while ((getline line < path_of[$$2]) > 0) print line }' $(location page.html)
              echo ')page"'; } > $@
        """,
    )
