"""A dataset in other libraries' formats. None of those libraries is needed to write them."""
