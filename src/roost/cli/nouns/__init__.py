"""Each file here is a noun of the command: `roost FILE VERB`. It defines `app = noun(...)`.

`roost --help` loads them all, so they import nothing heavy at the top.
"""
