"""The scheduler of services. `services.py` shows the whole flow, and the rest are its parts."""
