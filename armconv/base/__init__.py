"""What every wing needs: exceptions, safe reading and writing of files, progress, wording, and the targets."""
