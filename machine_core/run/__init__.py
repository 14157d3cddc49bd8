"""Every run is made here, whether a job, a chat or the SDK asks for it."""
