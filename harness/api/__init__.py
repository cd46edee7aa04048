"""A file for each public function: its docstring, and the checks of its arguments."""
