"""Reading and writing files. Each format has a module, and a line in ``formats.FORMATS``."""
