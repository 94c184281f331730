import unittest

from cart import total


class TotalTest(unittest.TestCase):
    def test_an_empty_cart_is_free(self):
        self.assertEqual(total([]), 0)

    def test_each_piece_is_paid_for(self):
        self.assertEqual(total([(250, 2), (100, 1)]), 600)
