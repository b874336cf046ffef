"""How a long run is divided into stages, and how its parts are saved between machines."""
