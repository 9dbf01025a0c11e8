"""The networks, and the folder that stores one."""
