//! A list that mostly has one item, and then takes no allocation and no more room than that item.

use std::ops::{Deref, DerefMut};

#[derive(Clone)]
pub(super) enum Few<T> {
    One(T),
    Many(Vec<T>),
}

impl<T> Few<T> {
    #[inline(always)]
    pub fn push(&mut self, item: T) {
        match self {
            Few::Many(items) if items.capacity() == 0 => *self = Few::One(item),
            _ => self.push_another(item),
        }
    }

    fn push_another(&mut self, item: T) {
        let mut items = std::mem::take(self).into_vec();
        items.push(item);
        *self = Few::Many(items);
    }

    #[inline]
    pub fn retain(&mut self, mut keeps: impl FnMut(&mut T) -> bool) {
        match self {
            Few::One(item) => {
                if !keeps(item) {
                    self.clear();
                }
            }
            Few::Many(items) => items.retain_mut(keeps),
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        *self = Few::default();
    }

    pub fn into_vec(self) -> Vec<T> {
        match self {
            Few::One(item) => {
                let mut items = Vec::with_capacity(2);
                items.push(item);
                items
            }
            Few::Many(items) => items,
        }
    }
}

impl<T> Default for Few<T> {
    #[inline]
    fn default() -> Few<T> {
        Few::Many(Vec::new())
    }
}

impl<T> Deref for Few<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            Few::One(item) => std::slice::from_ref(item),
            Few::Many(items) => items,
        }
    }
}

impl<T> DerefMut for Few<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Few::One(item) => std::slice::from_mut(item),
            Few::Many(items) => items,
        }
    }
}

impl<T> Extend<T> for Few<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item));
    }
}

impl<T> FromIterator<T> for Few<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Few<T> {
        let mut few = Few::default();
        few.extend(items);
        few
    }
}
