"""The table of stages. Every `Stage` that a module in this folder holds is a row."""
