"""The physical elements of the gas path, their maps, and the flow stations that connect them."""
