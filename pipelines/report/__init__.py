"""What people look at: figures, the demo, and the web page about a result."""
