"""Prognosis: remaining life, EGT margin, and the channels outside the gas path."""
