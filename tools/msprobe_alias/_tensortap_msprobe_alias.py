"""Makes `import msprobe` give tensortap. The .pth file beside this one imports it at start-up.

Every Python process of the environment pays for this file, so it imports nothing until a process
asks for msprobe.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


class MsprobeAliasFinder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name.partition(".")[0] != "msprobe":
            return None
        try:
            from tensortap import _alias
        except ImportError as error:
            print(
                f"tensortap: `import msprobe` can't give tensortap: {error}. Install tensortap "
                f"with {sys.executable}, or uninstall tensortap-msprobe-alias.",
                file=sys.stderr,
            )
            return None
        return _alias.find_spec(name)


sys.meta_path.insert(0, MsprobeAliasFinder)
