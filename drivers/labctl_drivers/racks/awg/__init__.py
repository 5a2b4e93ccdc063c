"""A Tektronix AWG5208, three Rohde & Schwarz SGS100A sources and an AlazarTech ATS9360."""
