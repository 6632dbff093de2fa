"""What the command line and the ops' own commands share: flags, files of arrays, and running one problem."""
