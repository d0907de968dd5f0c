"""What the two Slicer modules share. The worker imports this package too, so it must import nothing by itself."""
