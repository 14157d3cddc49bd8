"""Each way to improve makes candidates, and puts them through the gate."""
