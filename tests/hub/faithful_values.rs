//! Values arrive as they are, whatever the settings of a server.
