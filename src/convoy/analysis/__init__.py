"""From a run's folder to an answer: its policy loaded, evaluated, exported and compared with others."""
