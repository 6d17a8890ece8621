"""The YAML splicer: it changes a file by changing its data, and leaves every other byte as it was.

`YamlSource` parses the text and remembers where each value stands. `documents()` gives a copy to
edit, and `splice` writes only the differences back into the text.

No library serves, because hardened files are reviewed as diffs, and each library writes the whole
file anew. PyYAML drops comments, and chooses quotes and the names of anchors itself. ruamel.yaml
keeps those, but it has one indentation for a whole file, respaces flow collections, writes `~` as
nothing and CRLF as LF, and so changes lines that bide did not touch. In both, an edit of an
anchored value also edits its aliases. So PyYAML only parses here, and this package does the rest.
"""

from bide_argo.hardening.splicer.source import Key, YamlError, YamlSource
from bide_argo.hardening.splicer.splice import splice

__all__ = ["Key", "YamlError", "YamlSource", "splice"]
