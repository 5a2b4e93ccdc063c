"""Stand-ins for instruments. They know only what a driver sent them, and share no code with the racks."""
