"""Why a service was left out, and what would make it fit."""
