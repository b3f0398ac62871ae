"""Run alpha_psi.py as one chief and several workers on this machine.

    python several_workers.py [WORKERS] [TRIALS]

Across machines, start the same script on each with the same three variables, the chief's address
in place of 127.0.0.1, and a working directory that they all share. The chief has no
authentication, so keep it on a network you trust. To give each worker a GPU, also set
CUDA_VISIBLE_DEVICES.
"""

import os
import socket
import subprocess
import sys
from pathlib import Path

workers = int(sys.argv[1]) if len(sys.argv) > 1 else 2
with socket.create_server(("127.0.0.1", 0)) as free:
    chief = {
        "KERASTUNER_ORACLE_IP": "127.0.0.1",
        "KERASTUNER_ORACLE_PORT": str(free.getsockname()[1]),
    }

command = [sys.executable, Path(__file__).with_name("alpha_psi.py"), *sys.argv[2:]]
names = ["chief", *(f"worker{number}" for number in range(workers))]
processes = [
    subprocess.Popen(command, env=os.environ | chief | {"KERASTUNER_TUNER_ID": name})
    for name in names
]
try:
    sys.exit(processes[0].wait())
finally:
    for process in processes:
        process.terminate()
