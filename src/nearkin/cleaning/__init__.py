"""Finding odd rows and filling missing values."""
