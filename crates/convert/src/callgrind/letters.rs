//! Events of one letter. Qt Creator takes any longer name for that of a simulated cache's event,
//! and makes up a label such as "write miss" from the letters in it.

const LEGEND: &str = "Events: ";

/// Replaces each name by a letter, and returns the note that says which is which.
pub fn abbreviate(names: &mut [String]) -> String {
    let (mut taken, mut legend) = (Vec::new(), Vec::new());
    for name in names {
        let time = name.ends_with("Ns").then_some('T');
        let own = name.chars().filter(char::is_ascii_alphabetic).map(|it| it.to_ascii_uppercase());
        let mut letters = time.into_iter().chain(own).chain('A'..='Z');
        if let Some(letter) = letters.find(|letter| !taken.contains(letter)) {
            taken.push(letter);
            legend.push(format!("{letter} = {}", std::mem::replace(name, letter.into())));
        }
    }
    format!("{LEGEND}{}", legend.join(", "))
}

/// Undoes [`abbreviate`], if one of `notes` is from there.
pub fn expand(names: &mut [String], notes: &mut Vec<String>) {
    for note in notes.extract_if(.., |note| note.starts_with(LEGEND)) {
        for (letter, full) in note[LEGEND.len()..].split(", ").filter_map(|it| it.split_once(" = "))
        {
            if !names.iter().any(|name| name == full)
                && let Some(name) = names.iter_mut().find(|name| *name == letter)
            {
                *name = full.to_owned();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_event_gets_a_letter_of_its_own() {
        let full = ["cycles", "instructions", "cacheMisses", "c"].map(String::from);
        let mut names = full.clone();
        let mut notes = vec![abbreviate(&mut names)];
        assert_eq!(names, ["C", "I", "A", "B"]);
        expand(&mut names, &mut notes);
        assert_eq!((names, notes), (full, vec![]));
    }
}
