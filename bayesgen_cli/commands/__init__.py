"""The shell's side of bayesgen: parsing, messages and exit statuses, and the commands that only a shell has.

The commands that analyse data are made from the functions of the package `bayesgen`, by `analysis_command`.
"""
