"""Reading settings: their schemas, files and layers, and the plug-ins that they name."""
