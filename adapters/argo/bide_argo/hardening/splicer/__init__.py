"""Change a YAML file by changing its data, and leave every other byte as it was.

`Source` parses the text and remembers where each value stands. `documents()` gives a copy to edit,
and `splice` writes only the differences back into the text.
"""

from bide_argo.hardening.splicer.source import Key, Source, YamlError
from bide_argo.hardening.splicer.splice import splice

__all__ = ["Key", "Source", "YamlError", "splice"]
