"""`respre-domain train`, with the `configs/` and `src/` of this clone."""

import sys
from pathlib import Path

CLONE = Path(__file__).resolve().parent

if __name__ == "__main__":
    sys.path.insert(0, str(CLONE / "src"))
    from respre_domain.cli import main

    main(["train", f"--config-path={CLONE / 'configs'}", *sys.argv[1:]])
