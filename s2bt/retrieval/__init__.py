"""An index of chip vectors, and search for look-alikes."""
