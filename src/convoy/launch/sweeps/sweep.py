from convoy.launch.sweep import sweep

__all__ = ["sweep"]
