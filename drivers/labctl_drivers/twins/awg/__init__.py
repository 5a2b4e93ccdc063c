"""The twin of an AWG5208, three SGS100A sources, a GS200 and an ATS9360."""
