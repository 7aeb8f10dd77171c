"""`python -m cuwhy` is the same as `cuwhy`."""

import os
import signal
import sys

from cuwhy import executable

if __name__ == "__main__":
    # Python ignores these two, and the user's program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(executable(), ["cuwhy", *sys.argv[1:]])
