"""This code runs in an agent's own process. Any Python from 3.10 on may run it, with or without our package.

So these modules import only each other, and do so relatively.
"""
