"""The command line: arguments in, results out. No logic, and no torch until a verb runs."""
