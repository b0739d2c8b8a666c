import sys

from seedbed_actor.cli import main

sys.exit(main(sys.argv[1:]))
