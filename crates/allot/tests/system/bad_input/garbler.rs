//! Makes messages that have the right shape and wild values, and damages bytes.

use std::collections::HashMap;
use std::sync::LazyLock;

use prost::Message;
use prost_reflect::{
    DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, Value,
};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

pub static API: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(allot_proto::FILE_DESCRIPTOR_SET).unwrap());

/// Mostly names from the rules, so that calls get past the first check.
const WORDS: &[&str] = &[
    "a",
    "a",
    "a",
    "a",
    "b",
    "b",
    "tenant",
    "ip",
    "template",
    "",
    "*",
    "127.0.0.1",
    "é\u{1b}\n\"",
    "GET /..%",
];
const LARGE: &[u64] = &[1 << 31, (1 << 32) - 1, 1_000_000_000_000, (1 << 63) - 1, 1 << 63, u64::MAX];
const FLOATS: &[f64] = &[0.0, 0.5, 2.0, 1000.0, -1.0, 1e30, f64::INFINITY, f64::NAN];
const DEEPEST: usize = 7;

pub struct Garbler(pub StdRng);

impl Garbler {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.0.random_ratio(1, times)
    }

    fn number(&mut self) -> u64 {
        match self.0.random_range(0..10) {
            0 | 1 => *LARGE.choose(&mut self.0).unwrap(),
            2..5 => self.0.random_range(0..2000),
            _ => self.0.random_range(0..3),
        }
    }

    /// Any number that a limit may have.
    pub fn tokens(&mut self) -> u64 {
        self.number().clamp(1, allot_rules::MAX_TOKENS)
    }

    fn word(&mut self) -> String {
        WORDS.choose(&mut self.0).unwrap().repeat(if self.one_in(40) { 3000 } else { 1 })
    }

    pub fn typed<M: prost::Name + Default>(&mut self) -> M {
        let message = self.message(&API.get_message_by_name(&M::full_name()).unwrap());
        M::decode(&*message.encode_to_vec()).unwrap()
    }

    pub fn message(&mut self, descriptor: &MessageDescriptor) -> DynamicMessage {
        self.nested(descriptor, 0)
    }

    fn nested(&mut self, descriptor: &MessageDescriptor, depth: usize) -> DynamicMessage {
        let mut message = DynamicMessage::new(descriptor.clone());
        // Sparse messages get further, and full ones try more.
        let filled = *[0.3, 0.7, 1.0].choose(&mut self.0).unwrap();
        for field in descriptor.fields().filter(|_| depth < DEEPEST) {
            if self.0.random_bool(filled) {
                message.set_field(&field, self.field(&field, depth));
            }
        }
        message
    }

    fn field(&mut self, field: &FieldDescriptor, depth: usize) -> Value {
        let (kind, items) = (field.kind(), 0..self.0.random_range(0..3));
        if let Some(entry) = kind.as_message().filter(|_| field.is_map()) {
            let kind = entry.map_entry_value_field().kind();
            let pairs = items.map(|_| (MapKey::String(self.word()), self.single(&kind, depth)));
            Value::Map(pairs.collect::<HashMap<_, _>>())
        } else if field.is_list() {
            Value::List(items.map(|_| self.single(&kind, depth)).collect())
        } else {
            self.single(&kind, depth)
        }
    }

    fn single(&mut self, kind: &Kind, depth: usize) -> Value {
        match kind {
            Kind::Double => Value::F64(*FLOATS.choose(&mut self.0).unwrap()),
            Kind::Float => Value::F32(*FLOATS.choose(&mut self.0).unwrap() as f32),
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Value::I32(self.number() as i32),
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Value::I64(self.number() as i64),
            Kind::Uint32 | Kind::Fixed32 => Value::U32(self.number() as u32),
            Kind::Uint64 | Kind::Fixed64 => Value::U64(self.number()),
            Kind::Bool => Value::Bool(self.0.random()),
            Kind::String => Value::String(self.word()),
            Kind::Bytes if self.one_in(3) => Value::Bytes(self.bytes().into()),
            Kind::Bytes => Value::Bytes(self.word().into()),
            Kind::Enum(values) => Value::EnumNumber(self.0.random_range(0..=values.values().len() as i32)),
            Kind::Message(descriptor) => Value::Message(self.nested(descriptor, depth + 1)),
        }
    }

    /// Mostly small, as the tags and lengths of real encodings are.
    pub fn bytes(&mut self) -> Vec<u8> {
        let byte = |_| if self.one_in(5) { self.0.random() } else { self.0.random_range(0..10) };
        let mut bytes: Vec<u8> = (0..40).map(byte).collect();
        bytes.truncate(self.0.random_range(0..40));
        bytes
    }

    pub fn damaged(&mut self, sound: &[u8]) -> Vec<u8> {
        let (mut bytes, start) = (sound.to_vec(), self.0.random_range(0..=sound.len()));
        let end =
            if self.one_in(6) { sound.len() } else { sound.len().min(start + self.0.random_range(0..3)) };
        let scrap = match self.0.random_range(0..3) {
            0 => self.number().to_string().into_bytes(),
            1 => vec![self.0.random()],
            _ => vec![0xFF; self.0.random_range(0..10)],
        };
        bytes.splice(start..end, scrap);
        bytes
    }
}
