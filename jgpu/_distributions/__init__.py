"""One file a family: its `Distribution`, and its public function."""
