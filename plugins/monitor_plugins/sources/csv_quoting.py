"""Where CSV records end. A quote inside a cell is doubled, or as Spark writes it, follows a backslash."""

import re

from monitor_plugins.sources.lines import last_line_end

LONGEST_QUOTED = 1 << 20
_DOUBLED = r'"(?>[^"]*(?:""[^"]*)*)'
_ESCAPED = r'"(?>[^"\\]*(?:\\.[^"\\]*)*)'


class Quoting:
    """Each record is read in the way that gives it the right number of cells, the standard one first.

    So a record means the same wherever a block happens to start.
    """

    def __init__(self, delimiter: str, cells: int, always_escaped: bool) -> None:
        comma = re.escape(delimiter)
        bare = rf'(?!")[^{comma}\r\n]*'
        doubled, escaped = (f'(?:{quoted}"|{bare})' for quoted in (_DOUBLED, _ESCAPED))
        standard, spark = (rf"{cell}(?:{comma}{cell}){{{cells - 1}}}[\r\n]" for cell in (doubled, escaped))
        unfinished = rf"(?:{escaped}{comma})*{_ESCAPED}\\?\Z"
        # As Arrow splits it: a quote that does not start a cell, such as an inch mark, is just text.
        loose = rf'(?>{_DOUBLED}"|(?!"))[^{comma}\r\n]*'
        malformed = rf"(?!{unfinished}){loose}(?:{comma}{loose})*[\r\n]"
        ways = [f"(?P<spark>{spark})", standard] if always_escaped else [standard, f"(?P<spark>{spark})"]
        self._record = re.compile("|".join([*ways, malformed]).encode(), re.DOTALL)
        self._escaped_cell = re.compile(rf'(?<![^{comma}]){_ESCAPED}"'.encode(), re.DOTALL)
        self._sign = b"\\" if always_escaped else b'\\"'

    def whole_records(self, block: bytes) -> int:
        last = last_line_end(block, len(block))
        if self._sign not in block and block.count(b'"', 0, last) % 2 == 0:
            return last
        end = 0
        while record := self._record.match(block, end):
            end = record.end()
        # Otherwise the quote that seems to open a cell is a stray one.
        return end if last - end < LONGEST_QUOTED else last

    def standard(self, block: bytes) -> bytes:
        """Records that end in a line break, with quotes doubled."""
        return self._record.sub(self._standard_record, block) if self._sign in block else block

    def _standard_record(self, record: re.Match[bytes]) -> bytes:
        return self._escaped_cell.sub(_standard_cell, record[0]) if record["spark"] else record[0]


def _standard_cell(cell: re.Match[bytes]) -> bytes:
    return re.sub(rb'\\(["\\])', lambda escape: b'""' if escape[1] == b'"' else b"\\", cell[0])
