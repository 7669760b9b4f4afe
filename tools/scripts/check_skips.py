#!/usr/bin/env python3
"""Fails if a test was skipped for a reason that is not on a list.

check_skips.py LIST JUNIT_REPORT...
"""

import sys
from pathlib import Path
from xml.etree import ElementTree


def main() -> int:
    allowed = [line for line in Path(sys.argv[1]).read_text().splitlines() if line and not line.startswith("#")]
    status = 0
    for report in sys.argv[2:]:
        for case in ElementTree.parse(report).iter("testcase"):
            skipped = case.find("skipped")
            if skipped is None:
                continue
            # pytest gives the reason in the element, and GoogleTest in the test's output.
            said = skipped.get("message", "") + case.findtext("system-out", "")
            if not any(reason in said for reason in allowed):
                print(f"{case.get('name')} was skipped, and {sys.argv[1]} does not allow its reason:\n{said}")
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
