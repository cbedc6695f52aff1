"""Studies made of several fits."""
