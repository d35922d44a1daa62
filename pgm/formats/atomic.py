from pgm.atomic import atomic_write as atomic_write
