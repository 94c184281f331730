"""An agent elsewhere, reached over A2A. All but `mark` load the SDK."""
