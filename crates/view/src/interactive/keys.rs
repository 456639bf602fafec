//! What each key does.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering;

use crossterm::event::KeyCode::{self, *};
use crossterm::event::{KeyEvent, KeyModifiers};
use rprof_profile::analysis::{CallTree, Cycles, Direction, Inlining};

use super::Live;
use super::pages::View;
use super::state::Page;
use crate::Scale;
use crate::rows::ListRow;

impl View<'_> {
    /// Breaks if the user quits.
    pub fn press(&mut self, key: KeyEvent, live: Option<&Live>) -> ControlFlow<()> {
        let code = match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (Char('c'), true) => return ControlFlow::Break(()),
            (Char('h'), true) => Backspace,
            (Char('j'), true) => Enter,
            (Char(_), true) => Null,
            (code, _) => code,
        };
        if self.state.is_typing {
            self.type_query(code);
        } else if self.state.menu.is_some() {
            self.press_in_menu(code);
        } else if code == Char('q') {
            return ControlFlow::Break(());
        } else if !self.press_on_page(code) {
            match step(code, self.cursor(), self.height / 2) {
                Some(row) => self.step_to(row),
                None => self.press_anywhere(code, live),
            }
        }
        ControlFlow::Continue(())
    }

    /// On the page of calls, the cursor passes over the headings.
    fn step_to(&mut self, row: usize) {
        let can_rest =
            |&row: &usize| self.state.place.page != Page::Calls || self.rows[row].symbol.is_some();
        let below = (row..self.rows.len()).filter(|_| row > self.cursor());
        let above = (0..self.rows.len().min(row.saturating_add(1))).rev();
        if let Some(row) = below.chain(above).find(can_rest) {
            self.move_to(row);
        }
    }

    fn press_anywhere(&mut self, code: KeyCode, live: Option<&Live>) {
        let page = Page::ALL.iter().position(|it| it.0 == self.state.place.page).unwrap_or(0);
        let state = &mut *self.state;
        let switches = &mut state.switches;
        match code {
            Char(digit @ '0'..='7') => self.turn_to(digit as usize - '0' as usize),
            Tab => self.turn_to(page + 1),
            BackTab => self.turn_to(page + Page::ALL.len() - 1),
            Esc if !state.place.query.is_empty() => self.change(|state| state.place.query.clear()),
            Backspace | Esc | Left | Char('[' | 'h') => self.change(|state| state.retrace(true)),
            Char(']') => self.change(|state| state.retrace(false)),
            Char('s') => self.change(|state| {
                state.by_total ^= true;
                if state.place.page == Page::Functions {
                    state.place.function = None;
                }
            }),
            Char('/') => {
                state.is_typing = true;
                self.change(|state| state.place.query.clear());
            }
            Char('n') => self.find(1),
            Char('N') => self.find(-1),
            Char('%') => {
                state.notation.scale = match state.notation.scale {
                    Scale::Relative => Scale::Parent,
                    Scale::Parent => Scale::Absolute,
                    Scale::Absolute => Scale::Relative,
                }
            }
            Char('<') => state.notation.short_names ^= true,
            Char('a') => switches.everything ^= true,
            Char('o') => switches.project ^= true,
            Char('i') if switches.inlining == Inlining::Shown => {
                switches.inlining = Inlining::Hidden
            }
            Char('i') => switches.inlining = Inlining::Shown,
            Char('c') if switches.cycles == Cycles::Detected => switches.cycles = Cycles::Ignored,
            Char('c') => switches.cycles = Cycles::Detected,
            Char('e') => self.state.menu = Some(self.events()),
            Char('t') => self.state.menu = Some(self.threads()),
            Char('p') => self.state.menu = Some(self.parts()),
            Char('w') => self.state.menu = Some(self.measures()),
            Char('W') => self.state.menu = Some(self.times()),
            Char('?') | F(1) => self.state.menu = Some(self.help()),
            Char(' ') => state.is_frozen ^= state.is_live,
            Char('z') => {
                live.inspect(|live| live.wants_zero.store(true, Ordering::Relaxed));
                state.is_frozen = false;
            }
            _ => {}
        }
    }

    /// Returns whether the page has a meaning of its own for the key.
    fn press_on_page(&mut self, code: KeyCode) -> bool {
        let (page, cursor) = (self.state.place.page, self.cursor());
        let Some(&ListRow { symbol, depth, .. }) = self.rows.get(cursor) else { return false };
        let is_open = self.rows.get(cursor + 1).is_some_and(|next| next.depth > depth);
        let parent = || self.rows[..cursor].iter().rposition(|row| row.depth < depth);
        let is_tree = matches!(page, Page::TopDown | Page::BottomUp);
        let is_flame = page == Page::Flame;
        let target = match code {
            Enter | Right | Char('l') if page == Page::Lines => self.open_line(),

            Enter if is_tree => self.fold(!is_open),
            Right | Char('l') if is_tree && !is_open => self.fold(true),
            Left | Char('h') if is_tree && is_open => self.fold(false),
            Right | Char('l') if is_tree => Some(cursor + 1),
            Left | Char('h') if is_tree => parent(),
            Char('*') if is_tree => self.open_hottest(),

            Up | Char('k') if is_flame => parent(),
            Down | Char('j') if is_flame => is_open.then_some(cursor + 1),
            Left | Char('h') if is_flame => {
                self.rows[..cursor].iter().rposition(|it| it.depth == depth)
            }
            Right | Char('l') if is_flame => {
                (cursor + 1..self.rows.len()).find(|&row| self.rows[row].depth == depth)
            }
            Enter if is_flame => self.zoom(depth + 1),
            Esc if is_flame && self.state.place.zoom > 0 => self.zoom(0),

            Enter | Right | Char('l') if symbol.is_some() => {
                let page = if page.has_subject() { page } else { Page::Calls };
                self.change(|state| state.go(page, symbol));
                None
            }
            _ => return false,
        };
        if let Some(row) = target {
            self.move_to(row);
            // Stepping out of what is zoomed to widens the view.
            if self.state.place.zoom > self.state.place.path.len() {
                self.zoom(self.state.place.path.len());
            }
        }
        true
    }

    fn press_in_menu(&mut self, code: KeyCode) {
        let Some(menu) = &mut self.state.menu else { return };
        if let Some(row) = step(code, menu.cursor, self.height / 2) {
            menu.cursor = row.min(menu.items.len().saturating_sub(1));
            return;
        }
        if let Some(&(_, switches)) = menu.items.get(menu.cursor).filter(|_| code == Enter) {
            self.state.switches = switches;
        }
        self.state.menu = None;
    }

    fn type_query(&mut self, code: KeyCode) {
        let state = &mut *self.state;
        match code {
            Char(character) if !character.is_control() => state.place.query.push(character),
            Backspace => state.is_typing = state.place.query.pop().is_some(),
            Esc => (state.place.query, state.is_typing) = (String::new(), false),
            _ => return state.is_typing = false,
        }
        if state.place.page == Page::Functions {
            self.refresh();
            self.move_to(0);
        } else if !state.place.query.is_empty() {
            self.find(0);
        }
    }

    /// Goes on by one match, in the direction of `step`. With 0 it stays at a match.
    fn find(&mut self, step: isize) {
        let page = self.state.place.page;
        let next = |from: usize, count: usize, is_match: &dyn Fn(usize) -> bool| {
            let order =
                (0..count).map(|it| if step < 0 { count - 1 - it } else { it + step as usize });
            order.map(|offset| (from + offset) % count).find(|&it| is_match(it))
        };
        if page.has_subject() || matches!(page, Page::Lines | Page::Functions) {
            let is_match = |row: usize| match &self.rows[row] {
                row if self.state.place.query.is_empty() => {
                    row.symbol.is_none() && row.costs.is_some_and(|[_, total]| total > 0)
                }
                ListRow { symbol: Some(symbol), .. } => self.is_sought(*symbol),
                row => self.is_found(&row.text.text()),
            };
            if let Some(row) = next(self.cursor(), self.rows.len(), &is_match) {
                self.move_to(row);
            }
            return;
        }
        // Most of a tree is closed, so this looks among all functions.
        let is_root = |row: &&rprof_profile::analysis::FlatRow| row.own[0].weight > 0;
        let rows = self.table().filter(|row| page != Page::BottomUp || is_root(row));
        let symbols: Vec<_> = rows.filter_map(|row| row.key.symbol).collect();
        let current =
            symbols.iter().position(|&it| step != 0 && Some(it) == self.state.place.function);
        let is_match = |at: usize| self.is_sought(symbols[at]);
        if let Some(found) = next(current.unwrap_or(0), symbols.len(), &is_match) {
            let function = Some(symbols[found]);
            self.change(|state| (state.place.function, state.place.cursor) = (function, None));
        }
    }

    fn change(&mut self, change: impl FnOnce(&mut super::state::State)) {
        change(self.state);
        self.refresh();
    }

    fn turn_to(&mut self, index: usize) {
        let (page, function) = (Page::ALL[index % Page::ALL.len()].0, self.state.place.function);
        // Until the cursor moves, no function is selected.
        let hottest = self
            .rows
            .first()
            .filter(|_| self.state.place.page == Page::Lines && page.has_subject());
        let function = function.or(hottest.and_then(|row| row.symbol));
        if page != self.state.place.page {
            self.change(|state| state.go(page, function));
        }
        if function.is_none() && matches!(page, Page::TopDown | Page::BottomUp) {
            self.open_hottest();
        }
    }

    fn fold(&mut self, is_open: bool) -> Option<usize> {
        let tree = usize::from(self.state.place.page == Page::BottomUp);
        self.change(|state| state.folds[tree].set(&state.place.path, is_open));
        None
    }

    /// Follows the most costly branch from the cursor, while that keeps a fair part of the cost.
    fn open_hottest(&mut self) -> Option<usize> {
        let is_upward = self.state.place.page == Page::BottomUp;
        let direction = if is_upward { Direction::BottomUp } else { Direction::TopDown };
        let tree = CallTree { stacks: self.paths(), direction, fold_recursion: true };
        let (mut path, mut branch, mut least) = (Vec::new(), None, 0);
        loop {
            let wanted = self.state.place.path.get(path.len());
            let mut branches = tree.branches(branch.as_ref()).into_iter();
            branch = branches.find(|it| wanted.is_none_or(|&wanted| wanted == it.symbol));
            let Some(branch) = &branch else { break };
            match wanted {
                Some(_) => least = branch.total[0].weight / 5,
                None if branch.total[0].weight < least => break,
                None => {}
            }
            path.push(branch.symbol);
        }
        self.state.place.path = path;
        self.fold(true)
    }

    fn zoom(&mut self, depth: usize) -> Option<usize> {
        self.change(|state| state.place.zoom = depth);
        None
    }
}

/// Where a key that moves a cursor takes it. That may be past the end.
fn step(code: KeyCode, cursor: usize, page: usize) -> Option<usize> {
    Some(match code {
        Up | Char('k') => cursor.saturating_sub(1),
        Down | Char('j') => cursor + 1,
        PageUp => cursor.saturating_sub(page),
        PageDown => cursor + page,
        Home | Char('g') => 0,
        End | Char('G') => usize::MAX,
        _ => return None,
    })
}
