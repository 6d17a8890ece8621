import sys

from bide.commands.main import main

sys.exit(main())
