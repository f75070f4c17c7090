"""The verbs. Each signature and its help serve Python and, through cli/commands.py, the shell.

A public function in one of these modules is `everlearn.NAME`. Its docstring explains every argument
under `Args:`, and its body imports what it needs late, so that `--help` waits for no library.
"""
